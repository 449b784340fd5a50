"""`Plan.update`: writing a matrix's new values into the arrays that a plan already has."""
