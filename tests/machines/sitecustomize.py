"""Gives a child process the machine that its test describes."""

import pretend

pretend.install(pretend.Machine.from_environment(), setattr)
