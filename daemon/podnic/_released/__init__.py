"""Import paths, names and signatures of earlier releases. Nothing in the product uses them.

`tables` says where each went, `adapters` has the shapes that need code, and `finder` applies both.
"""
