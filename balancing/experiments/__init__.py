"""Data generators and experiments of Zou et al. (2019) and Swaminathan and Joachims (2015)."""
