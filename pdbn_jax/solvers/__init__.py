"""Structure-step solvers that work with any scorer, and their alternation with the parameter step."""
