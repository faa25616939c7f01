CFLAGS ?= -O2 -Wall -Wextra
IS_WINDOWS := $(filter mingw32 windows,$(subst -, ,$(shell $(CC) -dumpmachine)))
LDLIBS ?= $(if $(IS_WINDOWS),,-ldl)
% if needs_math:
LDLIBS += -lm
% endif
PROGRAM := run$(if $(IS_WINDOWS),.exe)

$(PROGRAM): run.c lib${name}.a
	$(CC) -std=c99 $(CFLAGS) $(LDFLAGS) run.c lib${name}.a $(LDLIBS) -o $@

lib${name}.a: ${name}.c $(wildcard *.h)
	$(CC) -std=c99 -fPIC $(CFLAGS) -c ${name}.c -o ${name}.o
	$(AR) rcs $@ ${name}.o

.PHONY: clean
clean:
	$(RM) $(PROGRAM) lib${name}.a ${name}.o
