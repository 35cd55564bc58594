#!/bin/bash
# Runs a sweep as four shards. Submit it from a shared file system:
#
#   sbatch examples/sweep.sbatch build/release/examples/example_sweep runs/curve 400
#
# Submit it again, with any number of tasks, to continue.

#SBATCH --job-name=sweep
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
##SBATCH --gpus-per-task=1
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# Some versions of srun do not inherit --cpus-per-task from the job.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" "$@"
