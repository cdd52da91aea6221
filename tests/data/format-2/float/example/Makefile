# Builds the example. For a chip, set CC, CFLAGS and LDFLAGS, and name your start-up code in STARTUP.
include ../net.mk

example: main.c $(STARTUP) $(NET_SOURCES) $(NET_SELF_TEST_SOURCES) $(NET_HEADERS)
	$(CC) $(NET_CFLAGS) $(CFLAGS) $(filter-out %.h,$^) $(LDFLAGS) -o $@
