"""`kb.audit`, and the inputs and comparisons that it shares with the tests and the exercise checkers."""
