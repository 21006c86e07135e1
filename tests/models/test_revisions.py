import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from checkpoints import save_checkpoint

import fnd
from fnd import InputError
from fnd.data.repository import CorpusRepository
from fnd.experiments.suite import load_suite
from fnd.models.catalog import ENCODERS
from fnd.models.factory import ModelContext
from fnd.models.transformer.backends import BACKENDS, DEFAULT_BACKEND
from fnd.models.transformer.config import FineTuningConfig
from fnd.models.transformer.model import TransformerModel
from fnd.report.sections.method import build_configuration_section
from fnd.runner.planning.suites import plan_suite

FIRST_COMMIT, SECOND_COMMIT = "a" * 40, "b" * 40
REPOSITORY_DIRECTORY = Path("hub/models--owner--encoder")


@pytest.fixture(autouse=True)
def _offline_cache(monkeypatch, tmp_path, _isolated_environment):
    """Two commits of one model, in a cache that has only snapshots/ and refs/."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    save_checkpoint(REPOSITORY_DIRECTORY / "snapshots" / FIRST_COMMIT, hidden_size=16)
    save_checkpoint(REPOSITORY_DIRECTORY / "snapshots" / SECOND_COMMIT, hidden_size=8)
    (REPOSITORY_DIRECTORY / "refs").mkdir()
    (REPOSITORY_DIRECTORY / "refs/main").write_text(FIRST_COMMIT)
    (REPOSITORY_DIRECTORY / "refs/v2").write_text(SECOND_COMMIT)


def run_bench(*models, **settings):
    defaults = {"epochs": 1, "max_tokens": 8, "train_rows": 16, "accuracy_only": True, "device": "cpu"}
    return fnd.bench(datasets="sample", models=models, **defaults | settings)


def test_run_revision_is_pinned_after_a_branch_update(inline_jobs):
    run = run_bench("hf:owner/encoder", out="run")
    assert run.record.models[0].revision == FIRST_COMMIT
    assert f"owner/encoder at revision {FIRST_COMMIT}" in repr(
        list(build_configuration_section(run.record.models, run.results, "recipes"))
    )

    (REPOSITORY_DIRECTORY / "refs/main").write_text(SECOND_COMMIT)
    with pytest.raises(InputError, match=f'would load {SECOND_COMMIT}. To resume.*revision = "{FIRST_COMMIT}"'):
        run_bench("hf:owner/encoder", out="run")
    run_bench({"name": "hf:owner/encoder", "revision": FIRST_COMMIT}, out="run")
    assert len(inline_jobs) == 1

    predictor = fnd.train("sample", "model", run="run", device="cpu")
    assert (predictor.manifest.model.revision, predictor.model.module.config.hidden_size) == (FIRST_COMMIT, 16)


def test_planning_resolves_tags_and_needs_no_files_for_built_in_encoders():
    overrides = {"datasets": ["sample"], "models": [{"name": "hf:owner/encoder", "revision": "v2"}, "bert-base"]}
    plan = plan_suite(load_suite(None, overrides), CorpusRepository(None), allow_demonstration=False)
    assert [cell.model.revision for cell in plan.cells] == [SECOND_COMMIT, ENCODERS["bert-base"].revision]


@pytest.mark.parametrize("model", ["hf:owner/absent", "bert-base", {"name": "hf:owner/encoder", "revision": "c" * 40}])
def test_unavailable_model_is_skipped_with_a_reason(inline_jobs, model):
    results = run_bench("majority", model).results
    assert results["status"].to_list() == ["ok", "skipped"]
    assert "connect to huggingface.co" in results["reason"][1]


@pytest.mark.parametrize("name", ["tfidf+svm", f"hf:{REPOSITORY_DIRECTORY}/snapshots/{FIRST_COMMIT}"])
def test_revision_is_rejected_for_non_hub_models(name):
    with pytest.raises(InputError, match="takes no `revision`"):
        run_bench({"name": name, "revision": "main"})


def test_cached_model_loads_without_retries_on_connection_refusal(inline_jobs, monkeypatch):
    delays = []
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=delays.append))
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        url_template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        run = run_bench("hf:owner/encoder")
    assert (run.results["status"][0], run.record.models[0].revision, delays) == ("ok", FIRST_COMMIT, [])


def test_bin_weights_start_no_conversion_thread(monkeypatch):
    snapshot_directory = REPOSITORY_DIRECTORY / "snapshots" / FIRST_COMMIT
    torch.save(save_checkpoint(snapshot_directory)[0].state_dict(), snapshot_directory / "pytorch_model.bin")
    (snapshot_directory / "model.safetensors").unlink()
    converted_names = []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("fnd.models.transformer.loading.must_load_from_cache", lambda *_: False)
    monkeypatch.setattr("transformers.modeling_utils.is_offline_mode", lambda: False)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda name, **_: converted_names.append(name))
    config, backend = FineTuningConfig(max_tokens=8), BACKENDS[DEFAULT_BACKEND]
    TransformerModel("owner/encoder", config, ModelContext(), backend, needs_new_head=False, revision=FIRST_COMMIT)
    assert converted_names == []
    assert not any("conversion" in thread.name for thread in threading.enumerate())
