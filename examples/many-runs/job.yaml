# One pod for each file in tasks/. See docs/many-runs.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent-tasks
spec:
  completionMode: Indexed
  completions: 20 # the number of tasks
  parallelism: 5
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      hostUsers: false
      containers:
        - name: task
          image: agent-tasks # yours: stockade, the agent, git, your toolchain, and your checkout at /project
          workingDir: /project
          command: [bash, -euc]
          args:
            - |
              tasks=(tasks/*.md)
              ci/run-task /out "$(basename "${tasks[JOB_COMPLETION_INDEX]}" .md)" claude --permissions allow-all \
                  --setup 'npm ci' --setup-host @npm --check 'npm test' --frozen /test
          envFrom:
            - secretRef:
                name: agent-keys # ANTHROPIC_API_KEY and SIGNING_KEY
          securityContext:
            # Stockade makes namespaces and mounts, and a fresh /proc.
            procMount: Unmasked
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
          resources:
            limits:
              cpu: "2"
              memory: 4Gi
          volumeMounts:
            - name: out
              mountPath: /out
      volumes:
        - name: out
          persistentVolumeClaim:
            claimName: agent-receipts # ReadWriteMany
