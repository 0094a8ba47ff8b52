"""`paper`: every study's figures and tables in one folder."""
