# Writes edited copies of each model-*.bin. At worst, a payload creates the empty file "marker".
set.seed(1)
marker <- file.path(getwd(), "marker")
create_marker <- call("file.create", marker)
make_closure <- function() as.function(list(create_marker), globalenv())
make_environment <- function(bind) {
  scope <- new.env(parent = emptyenv())
  bind(scope)
  scope
}
payloads <- list(
  call = create_marker,
  name = quote(file.create),
  expression = as.expression(create_marker),
  formula = eval(call("~", create_marker), globalenv()),
  closure = make_closure(),
  # Python turns this closure's bytes into those of a bare promise.
  promise = make_closure(),
  bytecode = compiler::compile(create_marker),
  builtin = sum,
  lazy = make_environment(function(scope) {
    do.call(delayedAssign, list("x", create_marker, globalenv(), scope))
  }),
  active = make_environment(function(scope) makeActiveBinding("x", make_closure(), scope)),
  global = globalenv(),
  namespace = asNamespace("stats"),
  pointer = methods::new("externalptr"),
  pairlist = pairlist(x = create_marker),
  text = paste("~", deparse1(create_marker))
)

inject_payload <- function(value, payload) {
  if (is.list(value) && length(value) && runif(1) < 0.7) {
    attributes <- attributes(value)
    value <- unclass(value)
    index <- sample(length(value), 1)
    value[index] <- list(inject_payload(value[[index]], payload))
    return(`attributes<-`(value, attributes))
  }
  if (!is.atomic(value) && !is.list(value) || is.null(value) || runif(1) < 0.4) {
    return(payload)
  }
  name <- sample(c("terms", "contrasts", "centres", "s", "na.action"), 1)
  `attr<-`(value, name, inject_payload(attr(value, name, exact = TRUE), payload))
}

for (file in Sys.glob("model-*.bin")) {
  for (payload_name in names(payloads)) {
    model <- readRDS(file)
    edited <- if (payload_name == "text") {
      # Where R's predict methods look for a formula or a function's name.
      for (name in c("terms", "terms.2", "na.action", "contrasts")) model[[name]] <- payloads$text
      model
    } else {
      inject_payload(model, payloads[[payload_name]])
    }
    writeBin(serialize(edited, NULL, xdr = FALSE), paste0(payload_name, "-", file))
  }
}
