"""Checks on the paths that can be made before Spark starts."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from pathlib import Path

from fregata_py.cli.arguments import FITTING
from fregata_py.core.errors import InputError


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", path) is not None


def is_folder_output(path: str) -> bool:
    return is_url(path) or path.endswith(("/", os.sep))


def check(args: Namespace, local: bool) -> None:
    """Refuse what cannot work. Where Spark is `local`, its paths are this machine's, and are made absolute."""
    if args.action == "export":
        _check_export(args)
    if local and getattr(args, "checkpoint", None) and not is_url(args.checkpoint):
        args.checkpoint = _check_backup(args.checkpoint)
    for name in ("file", "test", "seeds", "model", "output"):
        path = getattr(args, name)
        if path == "":
            raise InputError(f"{'FILE' if name == 'file' else '--' + name} is empty. Give a path.")
        if path is None or is_url(path) or not (local or (name == "output" and not is_folder_output(path))):
            continue
        if name == "output":
            _check_output(path, args)
        elif name == "model" and args.action in FITTING:
            _check_target(path, "metadata", "a saved model", args)
        else:
            _check_input(path, name == "model")
        if name != "output" or is_folder_output(path):
            if ":" in Path(path).name:
                raise InputError(f"{path} has a colon in its name, which Spark cannot open. Rename it.")
            setattr(args, name, os.path.abspath(path) + "/" * (name == "output"))


def _check_export(args: Namespace) -> None:
    if args.output and is_folder_output(args.output):
        raise InputError(f"{args.output} is a folder or a URL, but an export is one file on this machine. Name one.")
    if args.format == "onnx" and args.output is None:
        raise InputError("ONNX is not text, so it needs a file. Pass --output, such as model.onnx.")
    if args.format == "onnx" and (args.dialect or args.probability_of):
        raise InputError("--dialect and --probability-of are for --format sql. Leave them out.")


def _check_backup(path: str) -> str:
    if os.path.isfile(path):
        raise InputError(f"{path} is a file, but --checkpoint needs a folder. Choose another path.")
    _check_writable(path)
    return os.path.abspath(path)


def _check_input(path: str, is_model: bool) -> None:
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist." + " Save a model there with `train --model`." * is_model)
    if not (os.path.isfile(path) or os.path.isdir(path)):
        raise InputError(f"{path} is not a file or a folder. The data is read more than once, so save it to a file.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be read: permission denied.")


def _check_output(path: str, args: Namespace) -> None:
    if is_folder_output(path):
        _check_target(path, "_SUCCESS", "a folder of predictions", args)
        for other in sorted(Path(path).glob("*")):
            if not re.fullmatch(r"\.?(_SUCCESS|part-[\w-]+\.csv)(\.crc)?", other.name):
                raise InputError(f"{path} holds {other.name}, which overwriting would delete. Move it away first.")
        return
    _check_apart(path, args)
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name a file, or end the path with / to write a folder of parts.")
    if os.path.isfile(path) and not args.overwrite:
        raise InputError(f"{path} already exists. Pass --overwrite to replace it.")
    _check_writable(path)


def _check_target(path: str, mark: str, kind: str, args: Namespace) -> None:
    """Overwriting deletes a folder, so it must be one that a command wrote, which holds `mark`."""
    _check_apart(path, args)
    folder = Path(path)
    if folder.exists():
        if not folder.is_dir() or (any(folder.iterdir()) and not (folder / mark).exists()):
            raise InputError(f"{path} already exists and is not {kind}. Choose another path.")
        if not args.overwrite:
            raise InputError(f"{path} already exists. Pass --overwrite to replace it.")
    _check_writable(path)


def _check_apart(path: str, args: Namespace) -> None:
    target = Path(path).resolve()
    is_model = path is args.model
    for source in (args.file, args.test, args.seeds, None if is_model else args.model):
        if source and (Path(source).resolve().is_relative_to(target) or target.is_relative_to(Path(source).resolve())):
            raise InputError(f"{path} overlaps {source}. Choose another path.")


def _check_writable(path: str) -> None:
    target = Path(path).absolute()
    nearest = next(each for each in (target, *target.parents) if each.exists())
    if (nearest != target and not nearest.is_dir()) or not os.access(nearest, os.W_OK):
        raise InputError(f"{path} cannot be written, as {nearest} is not a writable folder. Choose another path.")
