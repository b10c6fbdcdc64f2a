"""Running a program under the collectors, and checking that this machine can."""
