"""The inputs that the audit makes: awkward values, shapes and memory layouts."""
