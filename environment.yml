# What running needs from conda. pyproject.toml has the rest.
name: betasets
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  # kknn is built for R 4.4 at the newest.
  - r-base=4.4
  - rpy2=3.6
  # The paper's library.
  - r-randomforest
  - r-polspline
  - r-e1071
  - r-kknn
  # The ready adapters.
  - r-glmnet
  - r-ranger
  - r-nnet
  - r-mass
