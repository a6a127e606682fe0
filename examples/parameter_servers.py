"""Trains a dynamic table on two parameter servers and two workers, all on this machine."""

import argparse
import os
import tempfile

import keras
import tensorflow as tf
from local_cluster import LocalCluster, connect, new_process

import tensorflow_bhe as bhe

BATCH = 1024


def make_model(shards: int) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((), dtype="int64"),
            bhe.layers.DynamicDimensionEmbedding(8, 4, partition_num=shards),
            keras.layers.Dense(1, "sigmoid"),
        ]
    )


def make_dataset() -> tf.data.Dataset:
    """Endless skewed IDs. The label says whether an ID is a multiple of 3."""

    def draw(_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ids = tf.cast(tf.exp(tf.random.uniform([BATCH], 0, 12)), tf.int64)
        return ids, tf.cast(ids % 3 == 0, tf.float32)[:, tf.newaxis]

    return tf.data.Dataset.counter().map(draw)


def train(jobs: dict[str, list[str]], folder: str, epochs: int, steps: int) -> None:
    strategy = connect(jobs)
    with strategy.scope():
        model, optimizer = make_model(shards=4), keras.optimizers.Adam(0.02)
        optimizer.build(model.trainable_variables)
    checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
    manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=2)
    if manager.restore_or_initialize():
        print(f"Resumed from {manager.latest_checkpoint}.")

    def replica_step(ids: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(keras.losses.binary_crossentropy(labels, model(ids)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss

    @tf.function
    def step(batches: tf.distribute.DistributedIterator) -> tf.Tensor:
        return strategy.reduce("mean", strategy.run(replica_step, next(batches)), axis=None)

    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    batches = iter(coordinator.create_per_worker_dataset(make_dataset))
    for _ in range(epochs):
        losses = [coordinator.schedule(step, [batches]) for _ in range(steps)]
        coordinator.join()  # So that every shard is saved at the same step.
        manager.save()
        stats = model.layers[0].variable.stats()
        print(
            f"step {int(stats['step'])}: loss {losses[-1].fetch():.3f}, "
            f"keys in each shard {stats['keys_by_shard'].numpy()}"
        )
    bhe.freeze(model).export(os.path.join(folder, "export"), verbose=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="for checkpoints and the export; a second run resumes")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100, help="in each epoch")
    args = parser.parse_args()
    folder = args.folder or tempfile.mkdtemp()
    with LocalCluster(workers=2, servers=2) as cluster, new_process() as coordinator:
        coordinator.submit(train, cluster.jobs, folder, args.epochs, args.steps).result()
    print(f"The checkpoints and a frozen export are in {folder}.")


if __name__ == "__main__":
    main()
