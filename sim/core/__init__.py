"""The compiled engine: the bank, its index, the step loop and the tape."""
