# Health checks for Argo CD. With them a held object shows as Progressing, or as Degraded if its name is taken, and a
# sync wave waits for it.
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/argocd-health.yaml
#
# The patch replaces these two keys. If your argocd-cm has either, add the checks to it by hand. With Argo CD's own chart,
# put the two keys under configs.cm.
data:
  resource.customizations: |
    "coder.com/*":
      health.lua: |
        local marks = obj.metadata.annotations or {}
        if marks["lifecycle.coder.com/resuming"] then
          return {status = "Progressing", message = "It is held until it can resume its Coder object. Its Events say what is missing."}
        elseif marks["lifecycle.coder.com/held"] == "waiting" then
          return {status = "Progressing", message = "It is held until its control plane is ready and its name has been checked."}
        elseif marks["lifecycle.coder.com/held"] == "name-taken" then
          return {status = "Degraded", message = "It is held, because its name is taken. Its Events say what to do."}
        elseif marks["lifecycle.coder.com/held"] then
          return {status = "Progressing", message = "It is held by a restore or a move that has not finished. Run that command again."}
        elseif marks["coder.com/detach"] then
          return {status = "Healthy", message = "It is detached, so its controller leaves it alone."}
        elseif obj.status == nil then
          return {status = "Progressing", message = "Its controller has not seen it yet."}
        end
        return {status = "Healthy"}
  # Without this one, an app-of-apps starts all its Applications at once, whatever their waves.
  resource.customizations.health.argoproj.io_Application: |
    local status = obj.status or {}
    if status.health == nil or status.sync == nil or status.sync.status ~= "Synced" then
      return {status = "Progressing", message = "It is not synced yet."}
    end
    return {status = status.health.status, message = status.health.message}
