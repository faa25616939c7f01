"""The version. It is a constant, since asking the installed metadata would slow every start."""

VERSION = "0.1.0"
