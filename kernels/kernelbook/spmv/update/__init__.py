"""`Plan.update`: writing a matrix's new values into the formats that a plan already has."""
