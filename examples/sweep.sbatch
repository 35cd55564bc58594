#!/bin/bash
# Runs a sweep as four copies, each of which starts when it has a place. Submit it from a shared file
# system:
#
#   sbatch examples/sweep.sbatch build/release/examples/example_sweep runs/curve 400
#
# Submit it again, at any time and with any --array, to add copies or to continue.

#SBATCH --job-name=sweep
#SBATCH --array=1-4
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
##SBATCH --gpus=1
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# With no srun in between, Slurm's SIGTERM reaches the program, and its trials save.
exec "$@"
