import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["spaces", "trainables", "results", "search", "cli"]


def test_imports_go_one_way():
    for rank, layer in enumerate(LAYERS):
        for file in (ROOT / layer).rglob("*.py"):
            depth = len(file.relative_to(ROOT).parts)
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom) and layer != "cli":
                    assert not (node.module or "").startswith("knntune"), file
                    assert node.level < depth or (node.module or "").split(".")[0] in LAYERS[:rank], file


def test_only_cli_names_options_in_errors():
    for file in (file for layer in ["api", *LAYERS[:-1]] for file in (ROOT / layer).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Raise):
                text_outside_commands = re.sub(r"`[^`]*`", "", ast.unparse(node))
                assert not re.search(r"--[a-z]", text_outside_commands), (file, node.lineno)


def test_every_layer_is_packaged():
    directories = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    assert directories == {"knntune": "api"} | {f"knntune.{layer}": layer for layer in LAYERS}


def test_help_and_status_import_no_large_library():
    script = """import sys, knntune.cli.main, knntune.cli.output, knntune.results.trial_store
print(*{'torch', 'ray', 'optuna', 'mlflow', 'pyarrow', 'numpy', 'pydantic'} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
