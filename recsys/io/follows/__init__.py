"""A microblog's accounts, and whom they were offered to follow, as in KDD Cup 2012 track 1."""
