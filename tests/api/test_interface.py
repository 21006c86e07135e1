"""The public names, docstrings and errors of the Python API."""

import ast
import inspect
import logging
import re
from pathlib import Path

import pytest

import fnd

PUBLIC_FUNCTIONS = [name for name in fnd.__all__ if inspect.isfunction(getattr(fnd, name))]


def test_dir_lists_the_public_names():
    assert dir(fnd) == sorted(fnd.__all__)


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_public_function_documents_its_parameters_and_errors(name):
    function = getattr(fnd, name)
    parameters, docstring = list(inspect.signature(function).parameters), inspect.getdoc(function)
    assert re.findall(r"(?m)^    \*?([a-z_]+): ", docstring.partition("Args:")[2].split("\n\n")[0]) == parameters
    assert not parameters or "Raises:\n    InputError" in docstring


def test_raised_messages_contain_no_literal_flag():
    """A message must name an argument through `format_argument`, since a Python caller has no flags."""
    package_directory, violations = Path(fnd.__file__).parent, []
    for path in package_directory.rglob("*.py"):
        calls = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call))
        for call in calls:
            if getattr(call.func, "id", "").endswith("Error"):
                strings = (str(node.value) for node in ast.walk(call) if isinstance(node, ast.Constant))
                message = re.sub(r"`hf [^`]*`", "", "".join(strings))  # another program's command
                violations += [(path.name, flag) for flag in re.findall(r"(?<![\w-])--[a-z-]+", message)]
    assert violations == []


def test_error_names_an_argument_in_python_and_a_flag_on_the_command_line(cli):
    Path("occupied").mkdir()
    Path("occupied", "notes.txt").touch()
    with pytest.raises(fnd.InputError, match="`out`"):
        fnd.export("sample", out="occupied")
    assert "--out" in cli("export", "--dataset", "sample", "--out", "occupied")[2]


@pytest.mark.parametrize(
    "arguments",
    [
        {"datasets": 3},
        {"models": 3},
        {"seeds": "many"},
        {"protocols": [3]},
        {"device": 0},
        {"reading": {"txet": "body"}},
        {"time_limit": -1},
        {"suite": 3},
        {"out": 3},
        {"data_dir": 3},
    ],
    ids=str,
)
def test_argument_of_a_wrong_type_raises_input_error(arguments):
    with pytest.raises(fnd.InputError):
        fnd.bench(**{"datasets": "sample", "models": "majority", "dry_run": True} | arguments)


def test_logger_level_silences_progress(inline_jobs, capsys):
    logger = logging.getLogger("fnd")
    logger.setLevel(logging.WARNING)
    try:
        fnd.bench(datasets="sample", models="majority", accuracy_only=True)
    finally:
        logger.setLevel(logging.INFO)
    assert capsys.readouterr().err == ""
