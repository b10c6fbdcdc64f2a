"""Tables and numbers in text files, however they were saved: users' own, and those that profilers print."""
