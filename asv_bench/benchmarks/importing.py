"""asv times each returned statement in a new interpreter, after the second as its setup."""


class Import:
    def timeraw_after_numpy(self):
        return "import mgbcore", "import numpy"

    def timeraw_first_compiled_call(self):
        return "mgbcore.compile(numpy.negative)(numpy.ones(3))", "import mgbcore, numpy"
