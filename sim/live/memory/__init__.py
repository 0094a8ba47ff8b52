"""`Memory`: the engine's bank inside someone's own agent."""
