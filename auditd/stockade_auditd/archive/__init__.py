"""A second copy of each log, in a bucket of its own.

<name>/log.pub, <name>/rotations.txt
<origin>/checkpoint                             the newest
<origin>/checkpoints/<size>
<origin>/segments/<start>/headers.jsonl.gz      every entry, without its body
<origin>/segments/<start>/<class>.jsonl.gz      the whole entries of one class, until they expire
"""
