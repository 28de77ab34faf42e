"""A plain C extension. Its setup.py writes down the variables that it was given."""

MODULE = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "plain"};
PyMODINIT_FUNC PyInit_plain(void) { return PyModule_Create(&module); }
"""
SETUP = """
import json, os, shutil
from setuptools import Extension, setup
json.dump({**os.environ, "cc": shutil.which("cc")}, open("seen.json", "w"))
setup(name="plain", version="1.0", ext_modules=[Extension("plain", ["plain.c"])])
"""
