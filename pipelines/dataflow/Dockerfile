# A Dataflow worker with markov-engine installed and its kernels compiled. From the project's root:
#   docker build -f pipelines/dataflow/Dockerfile -t REGION-docker.pkg.dev/PROJECT/REPO/markov .
# Beam's version here must be the one that launches the job.
ARG BEAM=2.79.0
FROM apache/beam_python3.14_sdk:${BEAM}

# numba keeps compiled code by processor, so name one that the builder and every worker can run.
# This one has AVX2.
ENV NUMBA_CACHE_DIR=/opt/markov/kernels NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=""

COPY pyproject.toml README.md /opt/markov/source/
COPY markov_engine /opt/markov/source/markov_engine
COPY pipelines /opt/markov/source/pipelines
RUN pip install --no-cache-dir /opt/markov/source

# Each width of HMM has its own kernels. Others are compiled on the worker, in a few seconds.
ARG STATES="2 4 8 12 16 32 64"
RUN python /opt/markov/source/pipelines/dataflow/compile_kernels.py ${STATES}
