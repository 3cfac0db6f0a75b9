"""`certify`: how far each sample of a data set can move before the network goes wrong."""
