"""The command that trains a reward model."""

from pathlib import Path


def train(
    recipe: Path | None = None,
    *,
    data: str | None = None,
    model: str | None = None,
    out: str | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    max_steps: int | None = None,
    lora_rank: int | None = None,
    merge_lora: bool | None = None,
    context_parallel: int | None = None,
    gpus: int | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
) -> None:
    """Fine-tune a model on the YES or NO token. A run that was stopped resumes.

    Args:
        data: A built folder, or a Hub data set as owner/name[:config][@revision].
        model: The Hub id or folder of a causal language model.
        lora_rank: Train LoRA adapters of this rank, not the whole model.
        merge_lora: Save a whole model, not the adapters.
        context_parallel: How many processes share each row.
        gpus: How many GPUs to train on, on each node.
        dry_run: Say the tokens, the memory and the likely time, refuse what cannot fit, and train nothing.
        overwrite: Replace another trained model at --out. Without it, a recipe sets that model aside.
    """
    from swerm.display.train import show_forecast, show_train
    from swerm.outputs import Other
    from swerm.recipe import Recipe, Train, load_recipe, with_flags
    from swerm.stages import train

    base = load_recipe(recipe) if recipe else Recipe()
    settings = with_flags(
        base.train or Train(),
        model=model,
        out=out,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_steps=max_steps,
        lora_rank=lora_rank,
        merge_lora=merge_lora,
        context_parallel=context_parallel,
        gpus=gpus,
    )
    by_default: Other = "set aside" if recipe else "refuse"
    location = data or str(Path(base.mix.out, base.mix.name))
    if dry_run:
        is_built = data is not None or Path(location).exists()
        if is_built or recipe is None:
            expected = train.forecast_of_data(settings, location)
        else:
            expected = train.forecast_of_recipe(base, settings)
        show_forecast(expected)
        expected.check()
        return
    show_train(train.train(settings, location, base.seed, "replace" if overwrite else by_default))
