"""Operations that XLA would run on a whole array, replaced by ones that run on its shards.

`replace.py` edits a program before XLA compiles it. Each family has a file that ends in its `Rule`.
"""
