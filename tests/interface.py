"""Functions that list the names that users' programs and files depend on."""

import inspect
from dataclasses import fields
from typing import get_args

import typer
from pydantic import BaseModel

import fnd
from fnd.cli.commands import app
from fnd.config import list_builtin_files
from fnd.data.catalog import CORPORA
from fnd.data.splits.protocols import PROTOCOLS
from fnd.experiments.paper import Paper
from fnd.experiments.suite import Suite
from fnd.features.config import FEATURES
from fnd.models.catalog import CLASSIFIERS, ENCODERS
from fnd.models.transformer.config import FineTuningConfig


def list_commands():
    commands = typer.main.get_command(app).commands
    return {
        name: [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
        for name, command in commands.items()
    }


def list_signatures():
    """Return each public function's parameter names. Positional ones include their index, which callers depend on."""
    functions = {name: getattr(fnd, name) for name in fnd.__all__ if inspect.isfunction(getattr(fnd, name))}
    return {
        name: [
            parameter.name if parameter.kind == parameter.KEYWORD_ONLY else f"{index}:{parameter.name}"
            for index, parameter in enumerate(inspect.signature(function).parameters.values())
        ]
        for name, function in functions.items()
    }


def list_attributes():
    return {
        "fnd": list(fnd.__all__),
        "Reading": list(fnd.Reading.model_fields),
        **{
            name: [field.name for field in fields(getattr(fnd, name))] + dir(getattr(fnd, name))
            for name in ("Run", "Predictor", "Examples")
        },
    }


def list_nested_keys(annotation, prefix="", enclosing_types=()):
    if annotation in enclosing_types:  # a model's `stages` are models
        return []
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [key for argument in get_args(annotation) for key in list_nested_keys(argument, prefix, enclosing_types)]
    enclosing_types = (*enclosing_types, annotation)
    return [
        key
        for name, field in annotation.model_fields.items()
        for key in (prefix + name, *list_nested_keys(field.annotation, f"{prefix}{name}.", enclosing_types))
    ]


def list_toml_keys():
    schemas = {"suite": Suite, "paper": Paper, "encoder parameters": FineTuningConfig}
    return {name: list(dict.fromkeys(list_nested_keys(schema))) for name, schema in schemas.items()}


def list_catalogs():
    catalogs = {
        "datasets": CORPORA,
        "features": FEATURES,
        "classifiers": CLASSIFIERS,
        "encoders": ENCODERS,
        "protocols": PROTOCOLS,
        "suites": list_builtin_files("suite"),
        "papers": list_builtin_files("paper"),
    }
    return {name: list(catalog) for name, catalog in catalogs.items()}
