"""The pass that turns a program's collectives into our calls, and what it reads and edits."""
