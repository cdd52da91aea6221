"""The plain data that the stages hand on: graphs, plans and programs, and what runs a graph."""
