"""The engine's retrieval outside a simulation: in a user's own agent, and over a logged bank."""
