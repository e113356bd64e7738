name: one run of the gate

on:
  workflow_call:
    inputs:
      name:
        description: Names the run's report and its compile cache.
        type: string
        required: true
      paths:
        type: string
        default: parity/
      profile:
        type: string
        default: ci
      newest:
        description: Whether to take the newest neuralforecast, jax and flax, in place of constraints.txt.
        type: boolean
        default: false

jobs:
  run:
    runs-on: ubuntu-latest
    timeout-minutes: ${{ inputs.profile == 'deep' && 360 || 60 }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The newest jax and flax do not install on 3.11.
          python-version: ${{ inputs.newest && '3.13' || '3.11' }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install the tested versions
        if: ${{ !inputs.newest }}
        run: |
          pip install --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
          pip install --constraint constraints.txt --editable ".[nf,xlstm,dev]"
      - name: Install the newest versions
        if: inputs.newest
        run: |
          pip install --index-url https://download.pytorch.org/whl/cpu torch
          pip install --upgrade neuralforecast jax flax --editable ".[nf,xlstm,dev]"
      - name: Restore the compile cache
        id: compiled
        # Deep runs draw new shapes, which the cache would only pile up.
        if: inputs.profile != 'deep'
        uses: actions/cache/restore@v4
        with:
          path: .pytest_cache/d/parity-xla
          key: xla-${{ inputs.name }}-${{ hashFiles('constraints.txt') }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: xla-${{ inputs.name }}-${{ hashFiles('constraints.txt') }}-
      - name: Run the gate
        env:
          PATHS: ${{ inputs.paths }}
          PROFILE: ${{ inputs.profile }}
        run: |
          read -ra paths <<< "$PATHS"
          pytest "${paths[@]}" --numprocesses auto --parity-complete --parity-profile="$PROFILE" \
            --parity-report=parity-report/report.html --parity-report=parity-report/report.json \
            --parity-report=parity-report/summary.md --junitxml=parity-report/junit.xml
      - name: Write the job summary
        if: ${{ !cancelled() && hashFiles('parity-report/summary.md') != '' }}
        run: cat parity-report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Upload the report and the failing cases
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: parity-${{ inputs.name }}
          overwrite: true
          path: |
            parity-report/
            parity-failures/
      - name: Save the compile cache, also after a failure
        if: ${{ !cancelled() && steps.compiled.outcome == 'success' }}
        uses: actions/cache/save@v4
        with:
          path: .pytest_cache/d/parity-xla
          key: ${{ steps.compiled.outputs.cache-primary-key }}
