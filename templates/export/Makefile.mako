CFLAGS ?= -O2 -Wall -Wextra
LDLIBS ?= -ldl

run: run.c lib${name}.a
	$(CC) -std=c99 $(CFLAGS) $(LDFLAGS) run.c lib${name}.a $(LDLIBS) -o $@

lib${name}.a: ${name}.c $(wildcard *.h)
	$(CC) -std=c99 -fPIC $(CFLAGS) -c ${name}.c -o ${name}.o
	$(AR) rcs $@ ${name}.o

.PHONY: clean
clean:
	$(RM) run lib${name}.a ${name}.o
