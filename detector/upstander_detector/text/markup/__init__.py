"""What chats and forums show in place of their markup.

Nobody knows which platform will show a message, so words are kept wherever any might show them.
Markdown's and HTML's parsers give no offsets for what is inside a line, which explanations need.
"""
