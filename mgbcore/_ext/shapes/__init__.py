"""Does planning once for a class of shapes, and repeats its arithmetic quickly for each new one.

Planning code is ordinary Python that computes with lengths and layouts. To make it serve many
shapes, it is run once on *symbols*: stand-ins for lengths and layouts, which note what is done to
them in a *derivation*. Arithmetic becomes an instruction, and each comparison becomes a *condition*
that it comes out the same way again. The finished list is a *template*. *Binding* a template
replays it for other shapes, and gives just what the code would have given, if the conditions hold.
"""
