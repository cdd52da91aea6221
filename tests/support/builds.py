"""The cores and the warnings that tests of generated C share."""

BOARDS = ("cortex-m0plus", "cortex-m4f", "cortex-m55", "rv32imc")
STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wcast-align", "-Werror")
