"""`fnd train`, `fnd predict`, and saving and loading models."""

import io
import json
import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from factories import FAKE_TEXT, REAL_TEXT, create_random_rows, write_csv

import fnd
from fnd.data.splits.splitter import Splitter
from fnd.file_utils import compute_checksum
from fnd.models.base import FitContext
from fnd.models.catalog import CLASSIFIERS
from fnd.models.factory import ModelContext
from fnd.models.spec import ModelSpec
from fnd.runner.job import JobRunner
from fnd.runner.tasks import create_examples

PREDICTION_SCRIPT = """
import fnd, json, sys
print(json.dumps(fnd.load_model("model", device="cpu").predict(json.load(sys.stdin))["p_fake"].to_list()))
"""


def parse_predictions(stdout):
    return pl.read_csv(io.StringIO(stdout), schema={"label": pl.String, "p_fake": pl.Float64})


def edit_manifest(**field_overrides):
    path = Path("model/model.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | field_overrides))


@pytest.mark.parametrize(
    "name",
    [
        *(f"tfidf+{name}" for name in CLASSIFIERS),
        "word2vec+svm-rbf",
        "chars+pac",
        "words-chars+pac",
        "bow+nb",
        "majority",
    ],
)
def test_scores_are_equal_after_save_and_load(small_ensembles, sample_split, tmp_path, name):
    spec, texts = ModelSpec.model_validate(name), sample_split.test["text"].to_list()
    model = spec.factory.create_model(spec, ModelContext())
    model.fit(create_examples(sample_split.train[:80]), create_examples(sample_split.valid), FitContext())
    model.save(tmp_path)
    loaded_model = spec.factory.load_model(spec, tmp_path, ModelContext())
    for batch in (texts, texts[:1]):
        np.testing.assert_array_equal(loaded_model.predict(batch).scores, model.predict(batch).scores)


@pytest.mark.parametrize("name", ["tfidf+svm", "tfidf+voting", "bert-tiny"])
def test_predictions_in_a_new_process_equal_those_before_saving(
    inline_jobs, small_ensembles, monkeypatch, sample_split, name
):
    texts, outputs, original_profile_and_save = (
        sample_split.test["text"].to_list(),
        [],
        JobRunner.profile_and_save_model,
    )

    def record_outputs(self):
        outputs.extend(original_profile_and_save(self))
        return outputs

    monkeypatch.setattr(JobRunner, "profile_and_save_model", record_outputs)
    predictor = fnd.train("sample", "model", models=name, epochs=1, max_tokens=32, device="cpu")
    expected_scores = outputs[0].test_predictions.scores
    stdout = subprocess.check_output([sys.executable, "-c", PREDICTION_SCRIPT], input=json.dumps(texts), text=True)
    probabilities = np.array(json.loads(stdout))
    np.testing.assert_array_equal(
        probabilities, predictor.manifest.calibration.compute_probabilities(expected_scores)[:, 0]
    )
    assert np.mean((probabilities > 0.5) == sample_split.test["label"].to_numpy()) == predictor.card.scores["accuracy"]
    if name == "bert-tiny":
        import transformers

        hugging_face_model = transformers.AutoModelForSequenceClassification.from_pretrained("model")
        tokenizer = transformers.AutoTokenizer.from_pretrained("model")
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        np.testing.assert_allclose(
            hugging_face_model(**inputs).logits.softmax(dim=1).detach(), expected_scores, atol=0.01
        )
        assert hugging_face_model.config.id2label == {0: "real", 1: "fake"}


def test_model_is_selected_by_validation_score_not_test_score(inline_jobs):
    for seed, part in enumerate(("train", "valid", "test")):
        # Only character features include this suffix. Its association with the label is inverted in the test rows.
        suffixes = {"fake": " !!", "real": " ??"} if part != "test" else {"fake": " ??", "real": " !!"}
        rows = [row | {"text": row["text"] + 5 * suffixes[row["label"]]} for row in create_random_rows(60, seed, 3)]
        write_csv(f"corpus/{part}.csv", rows)
    card = fnd.train("corpus", "model", models=["majority", "chars+linear-svc"]).card
    assert card.model == "chars+linear-svc"
    assert card.scores["accuracy"] < 0.1
    assert "does not check facts" in Path("model/README.md").read_text()


def test_model_trained_on_isot_exceeds_97_percent_test_accuracy(inline_jobs, isot_sample_directory):
    predictor = fnd.train("isot", "model", models=["bow+svm", "tfidf+pac"], data_dir=isot_sample_directory)
    test_rows = Splitter(fnd.load_corpus("isot", isot_sample_directory), 0).create_default_split("fair").test
    is_predicted_fake = predictor.predict(test_rows["text"])["label"] == "fake"
    assert (is_predicted_fake == (test_rows["label"] == 1)).mean() > 0.97
    assert predictor.card.shortcut.shortcut


def test_predict_outputs_one_row_per_input_line(cli, saved_model_directory, monkeypatch):
    content = f"\ufeff{FAKE_TEXT}\r\n\n  \n{REAL_TEXT}\u2028more"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    Path("texts.txt").write_bytes(content.encode())
    for arguments in ((), ("texts.txt",)):
        exit_status, stdout, _ = cli("predict", saved_model_directory, *arguments)
        assert (exit_status, parse_predictions(stdout)["label"].to_list()) == (0, ["fake", None, None, "real"])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "ndjson", "json"])
@pytest.mark.parametrize("columns", [["text"], ["id", "text"]])
def test_predict_preserves_row_order_and_nulls_across_batches(cli, saved_model_directory, suffix, columns):
    table = pl.DataFrame({"id": None, "text": [FAKE_TEXT, None, REAL_TEXT] * 700}, {"id": int, "text": str}).select(
        columns
    )
    getattr(table, f"write_{suffix}")(f"texts.{suffix}")
    exit_status, stdout, _ = cli("predict", saved_model_directory, f"texts.{suffix}")
    assert (exit_status, parse_predictions(stdout)["label"].to_list()) == (0, ["fake", None, "real"] * 700)


def test_predict_flushes_each_prediction_before_reading_the_next_line(saved_model_directory):
    command = [sys.executable, "-m", "fnd", "predict", saved_model_directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(FAKE_TEXT, file=process.stdin, flush=True)
        assert [process.stdout.readline()[:5] for _ in range(2)] == ["label", "fake,"]
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("corrupt_model", "message"),
    [
        (lambda: Path("model/words.json").unlink(), "words.json is missing"),
        (lambda: Path("model/arrays.safetensors").write_bytes(b"x"), "arrays.safetensors is missing or has changed"),
        (lambda: Path("model/model.json").write_text('{"format": '), "is damaged"),
        (lambda: Path("model/model.json").write_text("[]"), "is damaged"),
        (lambda: Path("model/model.json").unlink(), "not a saved model"),
        (lambda: edit_manifest(format_version=99), "newer fnd"),
        (lambda: edit_manifest(calibration={}), "is damaged"),
        (lambda: edit_manifest(model={"name": "tfidf+py:os:getcwd"}), "is damaged"),
    ],
)
@pytest.mark.parametrize("command", ["predict", "serve"])
def test_damaged_or_newer_model_exits_with_status_2(cli, saved_model_directory, corrupt_model, message, command):
    shutil.copytree(saved_model_directory, "model")
    corrupt_model()
    exit_status, stdout, stderr = cli(command, "model")
    assert (exit_status, stdout) == (2, "")
    assert message in stderr


@pytest.mark.parametrize("file_name", ["arrays.safetensors", "words.json", "model.json"])
def test_git_lfs_pointer_is_named_with_its_remedy(cli, saved_model_directory, file_name):
    path = Path(shutil.copytree(saved_model_directory, "model"), file_name)
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{compute_checksum(path)}\nsize 1234\n")
    exit_status, _, stderr = cli("predict", "model")
    assert exit_status == 2
    assert f"{file_name} is a Git LFS pointer" in stderr
    assert "git lfs pull" in stderr
    assert "damaged" not in stderr


def test_untrusted_classifier_type_is_not_instantiated(inline_jobs):
    from skops.io import dump

    checksums = fnd.train("sample", "model", models="bow+tree").manifest.files
    dump(Namespace(), "model/classifier.skops")
    edit_manifest(files=checksums | {"classifier.skops": compute_checksum(Path("model/classifier.skops"))})
    with pytest.raises(fnd.InputError, match="Untrusted types"):
        fnd.load_model("model")


def test_training_replaces_only_a_model_directory_and_only_on_success(inline_jobs, saved_model_directory, monkeypatch):
    Path("notes").mkdir()
    Path("notes/model.json").write_text("{}")
    shutil.copytree(saved_model_directory, "model")
    Path("model/extra.txt").touch()
    for output_path, message in (
        ("notes", "not a model"),
        ("model", "also contains extra.txt"),
        ("model/extra.txt", "not a model"),
    ):
        with pytest.raises(fnd.InputError, match=message):
            fnd.train("sample", output_path)
    Path("model/extra.txt").unlink()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("fnd.api.train.render_card_markdown", lambda card: 1 / 0)
        fnd.train("sample", "model", models="majority")
    assert fnd.load_model("model").card.model == "tfidf+linear-svc"
    assert fnd.train("sample", "model", models="majority").card.model == "majority"
    assert sorted(path.name for path in Path().iterdir()) == ["model", "notes"]


def test_encoder_with_remote_code_is_rejected_without_a_prompt(inline_jobs, monkeypatch):
    import torch

    checksums = fnd.train("sample", "model", models="bert-tiny", epochs=1, max_tokens=8).manifest.files
    with torch.no_grad():
        assert fnd.load_model("model").predict("a")["label"].count() == 1
    Path("model/tokenizer_config.json").write_text('{"tokenizer_class": "AutoProcessor"}')
    Path("model/processor_config.json").write_text('{"auto_map": {"AutoProcessor": "absent.Processor"}}')
    edit_manifest(files={name: compute_checksum(Path("model", name)) for name in (*checksums, "processor_config.json")})
    prompts = []
    monkeypatch.setattr("builtins.input", lambda prompt: prompts.append(prompt) or "n")
    with pytest.raises(fnd.InputError, match="is damaged"):
        fnd.load_model("model")
    assert prompts == []


def test_finished_model_is_preserved_if_the_target_cannot_be_replaced(inline_jobs, monkeypatch, capsys):
    def create_conflicting_file(card):
        Path("model").touch()
        return ""

    monkeypatch.setattr("fnd.api.train.render_card_markdown", create_conflicting_file)
    with pytest.raises(fnd.InputError, match="not a model"):
        fnd.train("sample", "model", models="majority")
    staged_directory = capsys.readouterr().err.split("model is in ")[1].strip().removesuffix(".")
    assert fnd.load_model(staged_directory).card.model == "majority"


def test_top_term_weights_sum_to_the_margin(saved_model_directory):
    predictor, text = fnd.load_model(saved_model_directory), "said council percent"
    term_weights = dict(predictor.list_top_terms(text, "real"))
    assert {"said", "council", "percent"} <= set(term_weights)
    score, intercept = (predictor.model.predict([value]).scores[0, 1] for value in (text, "zzz"))
    assert sum(term_weights.values()) == pytest.approx(score - intercept)


def test_best_model_of_a_merged_run_is_refitted_with_its_settings_and_rows(inline_jobs, monkeypatch):
    monkeypatch.setattr("fnd.report.render.render_document", lambda *_: None)
    custom_model = {"name": "soft", "like": "chars+linear-svc", "parameters": {"C": 0.5}}
    bench_arguments = {"datasets": "sample", "split_seed": 3, "train_rows": 120, "accuracy_only": True}
    fnd.bench(models="majority", out="baseline", **bench_arguments)
    expected_cell = fnd.bench(models=custom_model, out="custom", **bench_arguments).results.row(0, named=True)
    card = fnd.train("sample", "model", run=fnd.build_report("baseline", "custom", out="merged").folder).card
    assert (card.model, card.split.split_id) == ("soft", expected_cell["split_id"])
    assert card.scores["roc_auc"] == pytest.approx(expected_cell["roc_auc"])
    assert card.command == "fnd train --dataset sample --run merged"
    with pytest.raises(fnd.InputError, match="Its corpora are: sample"):
        fnd.train(write_csv("other.csv", create_random_rows(200)), "model", run="merged")
