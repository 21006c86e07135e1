"""The registry of model factories."""

from typing import TYPE_CHECKING

from fnd.errors import InputError, create_unknown_name_error
from fnd.models.factory import ModelContext, ModelFactory
from fnd.registry import Registry

if TYPE_CHECKING:
    from fnd.models.base import Model
    from fnd.models.spec import ModelSpec

# By import path, since the factories' models depend on `ModelSpec`, which depends on this registry.
MODEL_FACTORIES = Registry[ModelFactory](
    "kind of model",
    "fnd.models.majority.factory:MajorityFactory",
    "fnd.models.classical.factory:ClassicalFactory",
    "fnd.models.transformer.factory:TransformerFactory",
    "fnd.models.embedding.factory:EmbeddingFactory",  # after the two above, which also match its names
    "fnd.models.zero_shot.factory:NliFactory",
    "fnd.models.zero_shot.factory:LlmFactory",
    "fnd.models.cascade.factory:CascadeFactory",
    "fnd.models.custom.factory:CustomFactory",
    "fnd.models.imported.factory:ImportedFactory",
)


class UnregisteredFactory(ModelFactory):
    """A placeholder for the plug-in of a stored model, so that its run can be reported without that plug-in."""

    name, description = "unregistered", "a plug-in that is not registered"

    def create_model(self, spec: ModelSpec, context: ModelContext) -> Model:
        raise create_unknown_model_error(spec.like)


def find_factory(like: str) -> ModelFactory | None:
    """Return the factory of the model `like`, if any. Of several that match, the last registered one is returned."""
    return next((factory for factory in reversed([*MODEL_FACTORIES.values()]) if factory.matches_name(like)), None)


def create_unknown_model_error(like: str) -> InputError:
    """Return the error for a name that no factory matches."""
    if ".py" in like:
        return InputError(f"Write your own model as py:FILE.py:NAME, not {like}.")
    names = [name for factory in MODEL_FACTORIES.values() for name in factory.list_names()]
    return create_unknown_name_error("model", like, names)
