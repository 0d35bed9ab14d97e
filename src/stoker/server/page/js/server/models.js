export function startModelsView() {}
