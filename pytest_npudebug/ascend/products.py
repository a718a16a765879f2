"""The chips whose profiling rules differ. Apart from `acl`, which is imported only when it is needed."""

PRODUCTS = ("A2", "A3", "350", "training", "inference", "200I-A2")
