"""All that knows a machine or another program: boards, toolchains, runners and cycle models."""
