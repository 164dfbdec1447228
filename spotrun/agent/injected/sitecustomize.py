"""Starts the watch for wandb, then runs the sitecustomize that this one would hide."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

importlib.import_module("spotrun_watch")

_here = os.path.realpath(os.path.dirname(__file__))
_elsewhere = [folder for folder in sys.path if os.path.realpath(folder) != _here]
_hidden = importlib.machinery.PathFinder.find_spec(__name__, _elsewhere)
if _hidden and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
