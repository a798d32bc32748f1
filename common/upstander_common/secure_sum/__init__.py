"""Secure summation by double masking (Bonawitz et al. 2017), with signed keys.

Each stage takes and returns a parcel, a dict of bytes by site name, so no transport is involved:
`party.py` is one site's side and `collector.py` is the server's.
"""
