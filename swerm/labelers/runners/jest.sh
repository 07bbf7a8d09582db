# shellcheck shell=bash
# Makes every Node process load jest.cjs, so that Jest is found through npm, yarn or a script alike.

export NODE_OPTIONS="--require \"$SWERM_IO/probe/jest.cjs\"${NODE_OPTIONS:+ $NODE_OPTIONS}"
