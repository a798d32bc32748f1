"""One module for each way of hiding a word from a filter. Each gives the edits that undo it.

What is ambiguous alone, such as "1s" or "a m", is undone only beside a clear case in the same
message. Nothing but that message and the bundled word list is consulted.
"""
