"""The gRPC side of the Grid: who may connect, and one stream for each site."""
