"""Runs groups of steps a *band* at a time, so that the large temporaries between them never exist.

`cuts` finds an axis that runs through a temporary and its neighbours. `groups` divides those steps
where one needs all of another's result, and chooses between storing and computing again. `pieces`
works out what one band needs of each step, `sizing` how long a band is, and `bodies` writes the
band's steps. `forming` drives them, and then treats each body in the same way.
"""
