"""`init`: the resolved plan, the certificates and the folders of a federation."""
