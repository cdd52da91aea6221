"""TFLite files to a graph."""
